"""`simulate`: collisions and goals over many closed-loop episodes."""

from typing import Any

from robonav_adv.commands.result import Result
from robonav_adv.evaluation.closed_loop import EpisodeOptions, Simulation
from robonav_adv.evaluation.config import WorkersField
from robonav_adv.evaluation.episodes.runners import open_pool_runner
from robonav_adv.evaluation.header import describe_experiment
from robonav_adv.progress import show_progress
from robonav_adv.reports.episode_text import build_collision_notes, build_episode_table
from robonav_adv.reports.html import write_report
from robonav_adv.results.run_directory import EPISODES_FILE, OutputOptions
from robonav_adv.results.run_writer import RunWriter
from robonav_adv.results.simulation_output import SimulationOutput


class SimulateOptions(OutputOptions, EpisodeOptions):
    workers: WorkersField


OPTIONS = SimulateOptions


def simulate(**options: Any) -> Result:
    """Run each model in closed loop under each attack. Files are written only if `out` is set."""
    settings = OPTIONS.parse_values(options)
    simulation = Simulation(settings)
    robot, room, models = simulation.robot, simulation.room, simulation.models
    header = describe_experiment("simulate", settings, robot, models)
    header["settings"]["episodes"] = simulation.episode_count
    scenarios = simulation.get_environment(models[0]).scenarios
    header["scenario_digest"] = getattr(scenarios, "digest", None)
    header["room"] = {"name": room.name, "walls": room.walls.round(3).tolist()}
    output = SimulationOutput(simulation, settings.out, overwrite=settings.overwrite)
    with RunWriter(
        settings.out,
        header,
        write_report,
        overwrite=settings.overwrite,
        required_bytes=output.estimate_bytes(),
        extra_files=[EPISODES_FILE],
        get_partial_body=output.build_body,
    ) as writer:
        output.remove_previous_files()
        writer.open_frames_csv(robot)
        for model in models:
            with (
                show_progress(f"Simulating {model.name}", 1.0) as advance,
                open_pool_runner(settings.workers) as run_tasks,
            ):
                for result in simulation.run_sweep(model, advance, run_tasks):
                    output.add_result(model, result)
                    writer.write_outcomes(result.frames)
            output.finish_model(model)
        summary = writer.finish_run(output.build_body())
    table = build_episode_table(summary)
    return Result(summary, table, build_collision_notes(summary), settings.out)
