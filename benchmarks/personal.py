"""The share of questions that the personal guard refuses, on a set that it was not fitted on."""

from collections import defaultdict

from cache_service.matching.guards.personal import is_personal
from cache_service.matching.models.encoders import Embedder
from cache_service.settings.models import ModelSettings
from cache_service.tuning.files.pairs import shipped_rows
from cache_service.wiring import prepare_models


def main() -> None:
    embedder = Embedder(prepare_models(ModelSettings())[0])
    for title, identity in [("default embedder", embedder.manifest.identity), ("words alone", "")]:
        refused = defaultdict(list)
        for row in shipped_rows("personal/test"):
            verdict = is_personal(row["query"], embedder.embed(row["query"]), identity)
            refused[row["lang"], row["label"]].append(verdict)
        print(title)
        for (language, label), verdicts in refused.items():
            share = sum(verdicts) / len(verdicts)
            print(f"  {language} {label}: {sum(verdicts)} of {len(verdicts)} ({share:.1%})")


if __name__ == "__main__":
    main()
