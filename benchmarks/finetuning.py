"""Record, fine-tune and score on the plants of `benchmarks.plants`, through the virtual-clock emulator.

python -m benchmarks.finetuning RUN -o FOLDER --only NAME,.. [--ways both,offline,simulator] [--seeds 0,1,2]

Each result is a line of FOLDER/results.jsonl. The same command goes on where it stopped.
"""

import argparse
import json
import shutil
import time
from dataclasses import asdict
from itertools import product
from pathlib import Path

import kilotick
from benchmarks.plants import CASES, UNFITTABLE, Case, record, success_rate
from training.run_folder import RunFolder

WAYS = {"both": {}, "offline": {"offline": True}, "simulator": {"logged_share": 0}}
MATCHING = {f"{preset}-matching": Case(preset, {}) for preset in ("arm", "agv")}


def measure(run: Path, case: Case, way: str, seed: int, folder: Path, seconds: float, episodes: int) -> dict:
    old = kilotick.load_run(run)
    if way == "original":
        return {"success_rate": success_rate(case, old, episodes, seed)}
    if not (logs := folder / f"logs-{seed}").exists():
        (partial := logs.with_suffix(".partial")).mkdir(parents=True)
        record(case, old, seconds, partial, seed)
        partial.rename(logs)
    shutil.rmtree(out := folder / f"{way}-{seed}", ignore_errors=True)
    started = time.process_time()
    result = kilotick.finetune(
        run, sorted(logs.iterdir()), out, robot=case.robot, seed=seed, workers=0, **WAYS[way]
    )
    spent = time.process_time() - started
    candidate = out if result.accepted else out / "rejected"
    # An effect that the simulator lacks is there to compare the ways of learning, whatever the gate says.
    scored = kilotick.load_run(candidate if case in UNFITTABLE.values() else out)
    score = success_rate(case, scored, episodes, seed, RunFolder(candidate).description().robot)
    return {"success_rate": score, "accepted": result.accepted, "processor_s": spent, "gate": asdict(result)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    parser.add_argument("--only", required=True)
    parser.add_argument("--ways", default="original,both")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--seconds", type=float, default=295)
    parser.add_argument("--episodes", type=int, default=40)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    (results := options.out / "results.jsonl").touch()
    done = [json.loads(line)["job"] for line in results.read_text().splitlines()]
    seeds = map(int, options.seeds.split(","))
    for seed, name, way in product(seeds, options.only.split(","), options.ways.split(",")):
        if (job := [name, way, seed]) not in done:
            case, folder = (CASES | MATCHING)[name], options.out / name
            figures = measure(options.run, case, way, seed, folder, options.seconds, options.episodes)
            with results.open("a") as file:
                print(json.dumps({"job": job, **figures}), file=file)
            print(*job, figures["success_rate"], figures.get("accepted", ""), flush=True)


if __name__ == "__main__":
    main()
