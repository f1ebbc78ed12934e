"""Save a trained model, in another directory if its output cannot be written."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path


def save_trained_model(model: object, output: Path, description: str = "") -> None:
    """Call `save_model`. If that fails, save a copy elsewhere and raise an error that names it."""
    from ..persistence import save_model

    try:
        save_model(model, output, description=description)
    except OSError as error:
        if isinstance(error, FileExistsError | PermissionError) and error.__cause__ is None:
            raise  # `atomic_write` has kept this run's file, and the message names it.
        name = f"sksegment-recovered-{secrets.token_hex(4)}.model"
        # The temporary directory is last, since clusters and containers discard it after the job.
        for get_directory in (Path.cwd, Path.home, _create_private_directory):
            with suppress(OSError, RuntimeError):
                path = get_directory() / name
                save_model(model, path, description=description)
                break
        else:
            raise
        raise OSError(f"{error} The trained model is saved as {path} instead.") from error


def _create_private_directory() -> Path:
    return Path(tempfile.mkdtemp(prefix="sksegment-model-"))
