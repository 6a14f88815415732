"""`--config FILE`: options from a TOML file."""

from cyclopts import App, ArgumentCollection, CycloptsError
from cyclopts.config import Dict, Toml


def apply_config_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """A cyclopts configuration source. It sets only the options that the command line has not."""
    if paths := [token.value for argument in arguments if argument.name == "--config" for token in argument.tokens]:
        try:
            options = Toml(paths[-1], must_exist=True).config
        except (OSError, CycloptsError) as error:
            raise CycloptsError(msg=f"Cannot read {paths[-1]} as TOML: {error}. Check --config.") from None
        # No command path: keys are top-level. `use_commands_as_keys=False` would ignore keys named like a command.
        Dict(options, source=paths[-1])(app, (), arguments)
