"""What the user's config and flags mean for a sweep: its study, and each trial's config."""

from collections.abc import Container, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bridge.errors import InputError, explaining
from bridge.files import real_path
from bridge.findings import Finding, Findings
from bridge.link.builds import find_program
from trainers.auto.pace import USUAL_SPEED
from trainers.config import RunConfig
from trainers.config.assignments import read_pairs
from trainers.config.document import read_document, write_document
from trainers.config.load import ConfigSource, load_config, load_quietly
from trainers.config.mistakes import MAX_SHOWN
from trainers.jobs.preflight import check_before_launch
from trainers.jobs.sweep.space import Space, Value, read_spaces, usual_spaces
from trainers.jobs.sweep.study import Attempt, Study, Trial, files_of_sweep
from trainers.results.claims import locked, refuse_link_out_of_results
from trainers.results.folder import RunFolder, earlier_path, remove_files
from trainers.results.stored_run import flatten

_TRIALS = 20
_PLACING = (
    "checkpoint_settings.run_id",
    "checkpoint_settings.results_dir",
    "env_settings.base_port",
    "env_settings.seed",
    "torch_settings.threads",
    "ray_settings",
    "memory_budget",
)
_SHAPING_THE_GAME = (
    *("env_settings.env_args", "env_settings.num_envs", "env_settings.num_areas"),
    *("engine_settings.time_scale", "engine_settings.capture_frame_rate"),
    *("engine_settings.no_graphics", "engine_settings.no_graphics_monitor"),
    "engine_settings.quality_level",
)
_SECTIONS = "default_settings", "behaviors", "environment_parameters"


class Plan:
    """Refuses whatever is wrong with the config or the flags. It reads the file only now, so that
    an edit during the sweep changes no trial."""

    def __init__(self, source: ConfigSource, flags: Mapping[str, Any], own_players: bool) -> None:
        self._fixed = read_pairs(flags.get("set"), "--set")
        self._resume = bool(flags.get("resume") or flags.get("load"))
        self._force = bool(flags.get("force"))
        # --resume and --force apply to the sweep. Each of its trials is a new run.
        self._flags = {**flags, "run_id": flags.get("run_id") or "sweep"}
        self._flags |= dict.fromkeys(("resume", "load", "force"), False)
        self._source = read_document(Path(source)) if isinstance(source, str | Path) else source
        self.config = config = load_config(self._source, self._flags, trust_code=True)
        self._said = Findings(said=config.findings)
        place, env = config.checkpoint_settings, config.env_settings.env_path
        self.folder = Path(place.results_dir, place.run_id).expanduser()
        self.shares_players = own_players or env is None
        if config.data_settings.data or place.inference:
            raise InputError("A sweep trains in a game, so leave out --data and --inference.")
        if env and not own_players and config.ray_settings.address in (None, "local"):
            find_program(env)
        check_before_launch(config, own_players)
        starts = [earlier_path(place), *(each.init_path for each in config.every_behavior)]
        for start in filter(None, starts):
            if real_path(Path(start)).is_relative_to(real_path(self.folder)):
                raise InputError(
                    f"The sweep would erase {start}, which it starts from. Choose another --run-id."
                )

    @property
    def settings(self) -> dict[str, Any]:
        """What sweep.json keeps of the config."""
        data, start = self.config.to_data(), self.config.checkpoint_settings.initialize_from
        kept = {section: data[section] for section in _SECTIONS}
        return kept | {"env": self.config.env_settings.env_path, "initialize_from": start}

    def open_study(self, vary: Any, trials: int | None, stack: ExitStack) -> Study:
        """A new one, or with `--resume` the folder's. The folder is locked until `stack` closes."""
        folder, spaces = RunFolder(self.folder), self.spaces(vary)
        with explaining(f"Can't keep a sweep in {self.folder}"):
            if folder.holds_results() and not folder.holds_sweep():
                raise InputError(f"{self.folder} holds a training run. Choose another --run-id.")
            if self._resume and not folder.holds_sweep():
                raise InputError(f"There is no sweep to resume in {self.folder}. Check --run-id.")
            refuse_link_out_of_results(folder, self.config.checkpoint_settings)
            stack.enter_context(locked(folder))
        if self._resume:
            study = Study.read(self.folder)
            self._refuse_differences(study, spaces if vary else study.spaces)
            study.total = trials or study.total
            if all(trial.first.state == "failed" for trial in study.trials):
                study.trials.clear()  # the cause may be mended now
            return study
        if (earlier := files_of_sweep(self.folder)) and not self._force:
            raise InputError(
                f"{self.folder} already holds a sweep. Add --resume to continue it or --force to "
                "overwrite it, or choose another --run-id."
            )
        remove_files(earlier)
        seed = self.config.env_settings.draw_seed()
        return Study(self.folder, seed, trials or _TRIALS, spaces, self.settings)

    def _refuse_differences(self, study: Study, spaces: Mapping[str, Space]) -> None:
        """Names each setting by which new trials would differ from those of `study`."""
        then, now = _by_dotted_key(study.settings), _by_dotted_key(self.settings)
        scored = [trial for trial in study.trials if trial.first.score is not None]
        if played := next(filter(Path.is_file, map(self._used_by, scored)), None):
            then |= _game_settings(load_quietly(played), study.spaces)
            now |= _game_settings(self.config, study.spaces)
        differences = [
            f"`{key}` was {then.get(key, 'not set')}, and is now {now.get(key, 'not set')}"
            for key in then | now
            if then.get(key) != now.get(key)
        ]
        if spaces != study.spaces:
            differences.append("--vary was another")
        if differences:
            heading = f"New trials couldn't be compared with those in {self.folder}:"
            cure = "Give the same config and flags as then, or another --run-id."
            raise InputError("\n".join([heading, *differences[:MAX_SHOWN], cure]))

    def spaces(self, vary: Any) -> dict[str, Space]:
        if "env_settings.seed" in self._fixed:
            raise InputError("--set env_settings.seed would give all trials one seed. Use --seed.")
        if not vary:
            return usual_spaces(self.config, self._fixed, self._load)
        spaces = read_spaces(vary, self._load)
        for key in spaces:
            if key.startswith(_PLACING):
                raise InputError(f"--vary {key}: the sweep sets that itself, for each trial.")
            if key in self._fixed:
                raise InputError(f"--set {key} fixes what --vary varies. Leave out one of them.")
            if self.shares_players and key.startswith(("env_settings", "engine_settings")):
                raise InputError(f"--vary {key} needs --env: in the editor, one game serves all.")
        return spaces

    def findings(self, trial: Trial) -> list[Finding]:
        """What loading says of a trial's config. Whatever only its values bring up is said now."""
        found = self._load(trial.values).findings
        for each in found:
            self._said.add(each._replace(what=each.what.replace("--set ", "--vary ", 1)), each.what)
        return found

    def trial_config(self, trial: Trial, attempt: Attempt, slot: int) -> dict[str, Any]:
        """A retest takes the first run's whole config, and so whatever `auto` chose then."""
        if attempt is trial.first:
            config = self._load(trial.values, seed=attempt.seed)
        else:
            config = load_quietly(self._used_by(trial), {"seed": attempt.seed}, trust_code=True)
        data, place = self._as_users(config), self.config.checkpoint_settings
        for each in data.get("default_settings"), *data["behaviors"].values():
            if each and each.get("auto"):  # side by side, trials would measure different speeds
                each["game_speed"] = each.get("game_speed") or USUAL_SPEED
        data["checkpoint_settings"]["run_id"] = f"{place.run_id}/{attempt.name}"
        if earlier := earlier_path(config.checkpoint_settings):
            data["checkpoint_settings"]["initialize_from"] = str(earlier.absolute())
        if port := data["env_settings"]["base_port"]:
            data["env_settings"]["base_port"] = port + slot * config.env_settings.num_envs
        return data

    def best_yaml(self, trial: Trial) -> str:
        data = self._as_users(load_quietly(self._used_by(trial), trust_code=True))
        return f"# The settings of trial {trial.number}.\n{write_document(data)}"

    def _used_by(self, trial: Trial) -> Path:
        return self.folder / trial.first.name / "configuration.yaml"

    def _load(self, values: Mapping[str, Value], **more: Any) -> RunConfig:
        flags = {**self._flags, **more, "set": {**self._fixed, **values}}
        return load_quietly(self._source, flags, trust_code=True)

    def _as_users(self, config: RunConfig) -> dict[str, Any]:
        """A trial's config, with the user's own folder, port, threads and memory budget."""
        data, users = config.to_data(), self.config
        del data["checkpoint_settings"]["run_id"], data["ray_settings"]
        data["checkpoint_settings"]["results_dir"] = users.checkpoint_settings.results_dir
        data["env_settings"]["base_port"] = users.env_settings.base_port
        data["torch_settings"]["threads"] = users.torch_settings.threads
        data["memory_budget"] = users.memory_budget
        return data


def _by_dotted_key(settings: Mapping[str, Any]) -> dict[str, str]:
    """Loaded anew, so that a key which was added since the sweep began has its default."""
    data = load_quietly({section: settings.get(section) for section in _SECTIONS}).to_data()
    return dict(flatten({**settings, **{section: data[section] for section in _SECTIONS}}))


def _game_settings(config: RunConfig, varied: Container[str]) -> dict[str, str]:
    settings = dict(flatten(config.to_data()))
    keys = [key for key in _SHAPING_THE_GAME if key not in varied]
    return {key: settings[key] for key in keys if settings.get(key, "[]") != "[]"}
