"""YAML, read without its guesses: `1e-4` is a number, and `007` or `no` can be a name."""

import re
from typing import Any

import yaml

from ganforge.errors import UserError


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        # Editors and web pages put tabs and no-break spaces where YAML wants plain spaces.
        text = re.sub(r"(?m)^[ \t\u00a0]+", lambda indent: indent[0].replace("\t", "  "), text)
        super().__init__(re.sub("[\t\u00a0]", " ", text))
        self._as_typed = text + "\0"

    def scan_flow_scalar(self, style: Any) -> Any:
        """Read a quoted value from the text as it was typed."""
        spaced, self.buffer = self.buffer, self._as_typed
        token = super().scan_flow_scalar(style)
        self.buffer = spaced
        return token

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Aliases of collections can expand a few lines into gigabytes, and no setting needs one.
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias and not isinstance(node, yaml.ScalarNode):
            raise yaml.YAMLError("aliases of lists and mappings are not supported; write the values out")
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_mapping(text: str) -> Any:
    """A mapping typed inline, as a flag's value."""
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML ({error}).") from error


def parse_settings(text: str, source: str) -> dict[str, Any]:
    """A file's top-level mapping. Scalars stay as typed, for each setting's own type to interpret."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            raise UserError(f"{source} holds no settings.")
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{source} must hold settings as `name: value` lines.")
        values: dict[str, Any] = {}
        for key, node in root.value:
            name = str(key.value)
            if name in values:
                raise UserError(f"{source} sets {name} twice, again on line {key.start_mark.line + 1}.")
            as_typed = isinstance(node, yaml.ScalarNode) and not node.tag.endswith(":null")
            values[name] = node.value if as_typed else loader.construct_object(node, deep=True)
    except (yaml.YAMLError, RecursionError) as error:
        # PyYAML's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise UserError(f"{source} is not valid YAML{where}: {getattr(error, 'problem', error)}.") from None
    return values
