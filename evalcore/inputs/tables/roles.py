"""Which column of a table plays which role."""

from collections.abc import Mapping

from evalcore.inputs.tables.table import Table


class ColumnRoles:
    """A table whose columns are found by option, or else by their usual names."""

    def __init__(
        self, table: Table, named: Mapping[str, str | None], spellings: Mapping[str, tuple[str, ...]]
    ) -> None:
        self.table = table.with_paths(named.values())
        self._spellings = {**spellings, "model": ("model",), "dataset": ("dataset",)}
        self.columns = {
            option.removesuffix("_column"): self.table.require(name) for option, name in named.items() if name
        }
        for role, names in self._spellings.items():
            if role not in self.columns and (found := self._first_free(names)):
                self.columns[role] = found

    def _first_free(self, names: tuple[str, ...]) -> str | None:
        found = (self.table.find(name) for name in names)
        return next((name for name in found if name and name not in self.columns.values()), None)

    def column(self, name: str) -> str:
        """The column of this name, or a new one if it is a path."""
        self.table = self.table.with_paths([name])
        return self.table.require(name)

    def require(self, role: str) -> str:
        option = f"--{role.replace('_', '-')}-column"
        return self.columns.get(role) or self.table.require(self._spellings[role][0], option=option)

    def ids(self, role: str) -> list[str] | None:
        return self.table.ids(self.columns[role]) if role in self.columns else None

    def texts(self, role: str) -> list[str] | None:
        return self.table.texts(self.columns[role]) if role in self.columns else None

    def labels(self, role: str) -> list[str | None] | None:
        """A column's trimmed cells, with None for the empty ones."""
        if role not in self.columns:
            return None
        return [label or None for label in self.table.ids(self.columns[role], missing="")]

    def only(self, role: str) -> str | None:
        """The one name in a column such as `model`, if it has any."""
        names = sorted(set(filter(None, self.labels(role) or ())))
        if len(names) > 1:
            raise self.table.error(
                f"names {len(names):,} {role}s, such as {names[0]!r} and {names[1]!r}. "
                f"Score each from a file of its own, or pool them under one name with --{role}",
                column=self.columns[role],
            )
        return names[0] if names else None
