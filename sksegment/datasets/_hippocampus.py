"""The hippocampus task of the Medical Segmentation Decathlon."""

import re
import tarfile
import tempfile
from pathlib import Path

import pooch

_URL = "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task04_Hippocampus.tar"
_CHECKSUM = "md5:9d24dba78a72977dbd1d2e110310f31b"
_TASK = "Task04_Hippocampus"
_SCAN_PATTERN = re.compile(rf"(?:\./)?{_TASK}/((?:imagesTr|labelsTr)/\w+\.nii\.gz)", re.ASCII)


def fetch_hippocampus(
    data_home: str | Path | None = None, *, url: str = _URL, checksum: str = _CHECKSUM
) -> tuple[list[Path], list[Path]]:
    """Download the Decathlon's labelled hippocampus scans, unless they are cached.

    They are T1 MRI crops at 1 mm from Vanderbilt University Medical Center, under CC BY-SA 4.0.
    Label 1 is the anterior part and 2 the posterior.

    Parameters
    ----------
    data_home : str or Path, optional
        The download directory. The default is ``sksegment`` in the user's cache directory.
    url : str, optional
        The archive's URL; set it to use a mirror.
    checksum : str, optional
        The archive's hash as ``algorithm:digits``. A download that differs is discarded.

    Returns
    -------
    images : list of Path
        The scans, sorted by name.
    labels : list of Path
        Their masks.

    Raises
    ------
    OSError
        If the download fails or its checksum differs, or the cached directory is incomplete.
    """
    home = Path(data_home or pooch.os_cache("sksegment")).expanduser()
    directory = home / _TASK
    if not directory.exists():
        home.mkdir(parents=True, exist_ok=True)
        # The directory is created by an atomic rename, so an interrupted download leaves none.
        with tempfile.TemporaryDirectory(dir=home) as temporary_directory:
            try:
                archive = pooch.retrieve(
                    url, checksum, fname="archive.tar", path=temporary_directory
                )
            except (OSError, ValueError) as error:
                raise OSError(
                    f"Could not download {url}; try again, or pass a mirror as url. {error}"
                ) from error
            _unpack_scans(Path(archive), Path(temporary_directory, _TASK))
            Path(temporary_directory, _TASK).rename(directory)
    images, labels = (
        sorted(directory.glob(f"{subset}/[!.]*.gz")) for subset in ("imagesTr", "labelsTr")
    )
    if not images or [path.name for path in images] != [path.name for path in labels]:
        raise OSError(f"{directory} lacks some scans or masks: delete it to download it again.")
    return images, labels


def _unpack_scans(archive: Path, directory: Path) -> None:
    """Extract the labelled scans; no other member, and no link, is written."""
    directory.mkdir()
    with tarfile.open(archive) as members:
        for member in members:
            match = _SCAN_PATTERN.fullmatch(member.name)
            if match and member.isfile() and (source := members.extractfile(member)):
                target = directory / match[1]
                target.parent.mkdir(exist_ok=True)
                target.write_bytes(source.read())
