"""Save what this version stores, for later versions to open: `python -m tests.saved.make`. Run once per format."""

import shutil
import tempfile
from pathlib import Path

import phenosift
from phenosift_server.storage.migrations import LATEST_VERSION
from tests.saved.fields import list_stored_fields

if __name__ == "__main__":
    data = phenosift.simulate(30, 120)
    arguments = {"label": "outcome", "case": "relapse", "repeats": 1, "permutations": 19}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with phenosift.connect(directory / "workspace") as lab:
            signature = lab.select(data, **arguments)
            models = {
                "signature": signature,
                "paper-signature": lab.select(data, **arguments, preset="paper"),
                "catalog": lab.discover(data, **arguments),
                "paper-catalog": lab.discover(data, **arguments, preset="paper", max_p=0.1),
                "catalog-on-signature": lab.discover(data, **arguments, signature=signature),
                "several-classes": lab.select(data, "subgroup", validate=False),
            }
            for classifier in ("voting", "neighbours", "svm"):
                models[classifier] = lab.select(data, **arguments, classifier=classifier, validate=False)
            for alias, model in models.items():
                lab.set_alias(alias, model)
                model.save(directory / f"{alias}.phenosift")
                model.classify(data).to_parquet(directory / f"{alias}.parquet")
            lab.submit_select(data, "outcome", case="relapse", permutations=300, request_id="unfinished")
        (directory / "fields.txt").write_text("\n".join(sorted(list_stored_fields())))
        shutil.make_archive(str(Path(__file__).with_name(f"version-{LATEST_VERSION}")), "zip", directory)
