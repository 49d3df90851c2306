"""Naming a namespace or a collection in a way that no text can."""

import json
from typing import Any

from stretto.errors import DefinitionError

KEY_PREFIX = "stored:"  # of the keys of `structure` by which a definition's templates reach one


# Not a dataclass, which encoders would turn into a dict.
class Stored:
    """A namespace or a collection of the run's tenant, for inputs and definitions. Tasks see its handle."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise DefinitionError(f"Stored takes the name of a namespace or a collection, not {name!r:.100}.")
        self.name = name

    def __repr__(self) -> str:
        return f"Stored({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stored) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def template(self) -> str:
        """What stands for it in a definition. Only an author writes templates, so no input can forge it."""
        return f"{{{{ structure[{json.dumps(KEY_PREFIX + self.name, ensure_ascii=False)}] }}}}"


def with_stored(data: Any) -> Any:
    """JSON that an operator wrote, with a `Stored` in place of each {"$stored": name}."""
    if isinstance(data, dict):
        is_name = data.keys() == {"$stored"}
        return Stored(data["$stored"]) if is_name else {key: with_stored(part) for key, part in data.items()}
    return list(map(with_stored, data)) if isinstance(data, list | tuple) else data
