"""Train a policy in simulation, run it on a robot at a fixed rate, and log what happened.

Each name is imported on first use, so the robot's computer never loads torch or PyBullet.
"""

from typing import TYPE_CHECKING, Any

from kilotick.imports import load

if TYPE_CHECKING:
    from controller.body import State as State
    from controller.controller import Controller as Controller
    from controller.convert import write_csv as write_csv
    from controller.convert import write_npz as write_npz
    from controller.latency import measure_latency as measure_latency
    from controller.log_reader import Log as Log
    from controller.log_reader import read_log as read_log
    from controller.policy import Policy as Policy
    from controller.replay import replay as replay
    from controller.report.page import write_report as write_report
    from controller.robot import Robot as Robot
    from controller.robot_check import check_robot as check_robot
    from controller.robot_file import load_robot as load_robot
    from controller.rows import Ending as Ending
    from controller.tasks.task import Task as Task
    from firmware_bridge.device import Device as Device
    from firmware_bridge.device import Reply as Reply
    from firmware_bridge.device import Shaft as Shaft
    from firmware_bridge.driver import Driver as Driver
    from firmware_bridge.driver import Found as Found
    from firmware_bridge.errors import Fault as Fault
    from firmware_bridge.errors import Refusal as Refusal
    from firmware_bridge.link import Link as Link
    from firmware_bridge.motors import Motor as Motor
    from firmware_bridge.motors import ServoModel as ServoModel
    from sim.emulator import Emulator as Emulator
    from sim.environment import make_env as make_env
    from sim.evaluation import evaluate as evaluate
    from sim.hil.campaign import run_hil as run_hil
    from sim.identify import identify as identify
    from sim.importer import import_urdf as import_urdf
    from sim.minari_dataset import write_minari as write_minari
    from training.comparison import compare as compare
    from training.diagnosis.diagnose import diagnose as diagnose
    from training.diagnosis.report import write_run_report as write_run_report
    from training.diagnosis.selftest import selftest as selftest
    from training.export_run import export_policy as export_policy
    from training.export_run import load_run as load_run
    from training.finetuning.finetune import finetune as finetune
    from training.sweep.study import sweep as sweep
    from training.trainer import train as train

_HOMES = {
    "Controller": "controller.controller",
    "Device": "firmware_bridge.device",
    "Driver": "firmware_bridge.driver",
    "Emulator": "sim.emulator",
    "Ending": "controller.rows",
    "Fault": "firmware_bridge.errors",
    "Found": "firmware_bridge.driver",
    "Link": "firmware_bridge.link",
    "Log": "controller.log_reader",
    "Motor": "firmware_bridge.motors",
    "Policy": "controller.policy",
    "Refusal": "firmware_bridge.errors",
    "Reply": "firmware_bridge.device",
    "Robot": "controller.robot",
    "ServoModel": "firmware_bridge.motors",
    "Shaft": "firmware_bridge.device",
    "State": "controller.body",
    "Task": "controller.tasks.task",
    "check_robot": "controller.robot_check",
    "diagnose": "training.diagnosis.diagnose",
    "compare": "training.comparison",
    "evaluate": "sim.evaluation",
    "finetune": "training.finetuning.finetune",
    "identify": "sim.identify",
    "import_urdf": "sim.importer",
    "load_run": "training.export_run",
    "export_policy": "training.export_run",
    "load_robot": "controller.robot_file",
    "make_env": "sim.environment",
    "measure_latency": "controller.latency",
    "read_log": "controller.log_reader",
    "replay": "controller.replay",
    "run_hil": "sim.hil.campaign",
    "selftest": "training.diagnosis.selftest",
    "sweep": "training.sweep.study",
    "train": "training.trainer",
    "write_csv": "controller.convert",
    "write_minari": "sim.minari_dataset",
    "write_npz": "controller.convert",
    "write_report": "controller.report.page",
    "write_run_report": "training.diagnosis.report",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kilotick' has no attribute '{name}'")
    value = globals()[name] = getattr(load(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
