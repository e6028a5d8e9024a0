"""What a user should know of a network that has just been built."""

from bridge.findings import Finding, Findings
from bridge.specs import NO_CHANNELS
from bridge.text import format_bytes
from trainers.export.graph import PackageError
from trainers.export.onnx import export_onnx
from trainers.export.packages import Package
from trainers.networks import Actor
from trainers.networks.layers import HyperLayer


def refuse_what_the_package_gets_wrong(actor: Actor) -> None:
    """Before any time is spent on a model that would misbehave in this very game."""
    if actor.settings.custom_network and Package.parse(actor.spec.unity_package).is_barracuda:
        try:
            export_onnx(actor)
        except PackageError:
            raise
        except Exception:  # the first save warns of it, and the run goes on
            return


def note_network(actor: Actor, findings: Findings) -> None:
    name = actor.spec.name
    for index, sensor in enumerate(actor.spec.sensors):
        if sensor.is_image and not sensor.shape[0]:
            what = f"Behavior {name!r}: sensor {index} ({sensor.name!r}) has 0 channels."
            findings.warn("empty-sensor", f"{what} It is ignored.", NO_CHANNELS, about=str(index))
    for layer in actor.modules():
        if isinstance(layer, HyperLayer):
            total = sum(each.numel() for each in actor.parameters())
            n_in, n_out = layer.shape
            plain = total - sum(each.numel() for each in layer.parameters()) + (n_in + 1) * n_out
            what = (
                f"{name!r} has a goal sensor, which drives a hypernetwork. That makes its model "
                f"{format_bytes(4 * total)} instead of {format_bytes(4 * plain)}, and can make "
                "training several times slower."
            )
            cure = (
                "To treat the goal as any other observation, set `goal_conditioning_type: none` "
                "in `network_settings`."
            )
            findings.add(Finding("note", "costly-goal", what, cure))
