"""The options, help groups and configuration files that commands share."""
