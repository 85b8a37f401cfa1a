"""Finds the classes of image files, in a folder or an archive."""

from collections.abc import Sequence

from ganforge.data.labels import Labels, class_name, no_labels

_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}


def subfolder_labels(source: str, images: Sequence[str]) -> Labels:
    """Take each image's class from the first level of folders that tells images apart.

    A level that holds only splits, such as train and test, is passed over.
    """
    folders = [name.split("/")[:-1] for name in images]
    origin, level = f"the sub-folders of {source}", None
    for depth in range(max(map(len, folders))):
        names = {parts[depth] if depth < len(parts) else None for parts in folders}
        if not {name.lower() for name in names if name} <= _SPLITS:
            level = depth
            if len(names - {None}) > 1:
                break
    if level is None:
        raise no_labels(f"{source} has no sub-folder for each class")
    return Labels(
        origin, [class_name(parts[level], origin) if level < len(parts) else None for parts in folders]
    )
