"""What the seeds of a campaign have exercised so far. It is kept in a CSV file, from which a campaign can go on."""

import csv
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from devkit.fuzz.campaign import Trial
from devkit.fuzz.features import expected

RARE_SHARE = 0.01
_FAULTS = ("outcome: fault", "against Vela: loss")


@dataclass
class Tally:
    code: str  # a digest of the compiler and the generator
    first_seed: int
    seeds: int = 0
    features: Counter[str] = field(default_factory=Counter)
    scopes: Counter[str] = field(default_factory=Counter)

    def add(self, trial: Trial) -> None:
        assert trial.seed == self.first_seed + self.seeds
        applies_to = expected()
        self.seeds += 1
        self.scopes.update(trial.scopes)
        for group, fault in (("fault", trial.fault), ("loss", trial.loss)):
            if fault:
                self.features[f"{group}: seed {trial.seed}, {fault.kind}, {fault.detail.strip()[-100:]}"] += 1
        self.features.update(f for f in trial.features if f not in applies_to or applies_to[f] in trial.scopes)

    @property
    def faults(self) -> int:
        return sum(self.features[name] for name in _FAULTS)

    @property
    def rare(self) -> list[str]:
        return [
            f"{name} ({self.features[name]} of {self.scopes[scope]})"
            for name, scope in sorted(expected().items())
            if self.features[name] < RARE_SHARE * self.scopes[scope]
        ]

    def save(self, path: Path) -> None:
        applies_to = expected()
        rows = [("campaign", f"code {self.code} from seed {self.first_seed}", self.seeds, "")]
        rows += [("scope", scope, models, "") for scope, models in sorted(self.scopes.items())]
        for name in sorted({*self.features, *applies_to, *_FAULTS}):
            rows.append((*name.split(": ", 1), self.features[name], applies_to.get(name, "")))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([("group", "feature", "models", "applies_to"), *rows])

    @staticmethod
    def load(path: Path) -> "Tally":
        with path.open(newline="", encoding="utf-8") as file:
            _, (_, title, seeds, _), *rows = csv.reader(file)
        tally = Tally(title.split()[1], int(title.split()[-1]), int(seeds))
        for group, name, models, _ in rows:
            if group == "scope":
                tally.scopes[name] = int(models)
            else:
                tally.features[f"{group}: {name}"] = int(models)
        return tally
