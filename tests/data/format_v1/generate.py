"""Write the fixtures of this directory into the working directory, with an installation of commit 979e45a."""

import hashlib
import json
import shutil
from pathlib import Path

import dgap_bench as db
from dgap_bench.cli import main

PACKAGE_DATA = Path(db.__file__).parent / "data"
COMMANDS = [
    "suite corpus --no-speakers --out suite.toml",
    "run --suite suite.toml -m demo-res -d none -d dgap:t_g=40 -a pgd-linf -a bpda-eot -a apgd-eot --limit 2"
    " --force --device cpu --jobs 1 --store store --out run",
    "train detector --bonafide corpus/bonafide --spoof corpus/spoof --block res --widths 4,4 --window 2000"
    " --crop 1000 --steps 20 --batch 4 --device cpu --out detector.safetensors",
]

for label in ("bonafide", "spoof"):
    for index, path in enumerate(sorted((PACKAGE_DATA / "demo" / "test" / label).iterdir())[:4]):
        db.write_audio(Path("corpus", label, f"{label}-{index}.flac"), db.read_audio(path)[7000:9000])
for command in COMMANDS:
    main(command.split(), standalone_mode=False)
Path("run/report.html").unlink()

detector = db.load_detector("detector.safetensors")
expected = {
    "detector_logits": {
        path.as_posix(): detector(db.read_audio(path)[None])[0].tolist() for path in sorted(Path().glob("corpus/*/*"))
    },
    "bundled_weights_sha256": {
        path.relative_to(PACKAGE_DATA).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(PACKAGE_DATA.glob("*/*.safetensors"))
    },
}
Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

# Compressed, because most of each short FLAC file is padding.
for name in ("corpus", "run", "store"):
    shutil.make_archive(name, "zip", base_dir=name)
    shutil.rmtree(name)
