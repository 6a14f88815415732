"""The inputs of a label model: decayed aggregates of earlier events, attributes and the calendar."""
