"""Reads commands.toml, which says how each command that cannot run as written is checked."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Rule:
    why: str
    commands: list[str]  # It applies to the commands that hold one of these texts.
    page: str | None = None  # By default, on all pages.
    never: bool = False
    replace: dict[str, str] = field(default_factory=dict)
    add: str = ""
    before: str = ""
    status: int | None = None
    needs_package: bool = False

    def applies_to(self, command: str) -> bool:
        return any(text in command for text in self.commands)


@dataclass
class Rules:
    programs: list[str]
    models: list[str]
    rules: list[Rule]
    used: set[str] = field(default_factory=set)

    def matching(self, page: str, command: str) -> list[Rule]:
        found = []
        for rule in self.rules:
            if rule.page in (None, page) and (texts := [t for t in rule.commands if t in command]):
                self.used.update(f"{rule.page}: {text}" for text in texts)
                found.append(rule)
        return found

    def unused(self) -> list[str]:
        return [
            text
            for rule in self.rules
            for text in rule.commands
            if f"{rule.page}: {text}" not in self.used
        ]


def read_rules(path: Path) -> Rules:
    table = tomllib.loads(path.read_text(encoding="utf-8"))
    return Rules(table["programs"], table["models"], [Rule(**r) for r in table.get("rule", [])])
