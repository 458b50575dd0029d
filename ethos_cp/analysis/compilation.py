"""A build as users get it."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

from ethos_cp.analysis.tables import Tables, tables_of_build
from ethos_cp.pipeline.build import Build
from ethos_cp.pipeline.plan_file import plan_json


@dataclass(frozen=True, eq=False)
class Compilation(Build):
    """docs/python.md lists what is public."""

    @staticmethod
    def of(build: Build) -> Compilation:
        return Compilation(**{each.name: getattr(build, each.name) for each in fields(build)})

    @cached_property
    def tables(self) -> Tables:
        return tables_of_build(self)

    @cached_property
    def plan_json(self) -> str:
        return plan_json(self, self.tables.sheets)
