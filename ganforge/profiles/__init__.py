"""Named YAML settings for `--config`."""
