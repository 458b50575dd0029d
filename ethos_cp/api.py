"""The public ways to compile one model."""

from ethos_cp.analysis.compilation import Compilation
from ethos_cp.formats.files import File
from ethos_cp.hw.config import load_target
from ethos_cp.hw.target import Target
from ethos_cp.options import Options
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import meet_goal
from ethos_cp.pipeline.rebuild import from_plan
from ethos_cp.plan.history import Listener


def compile(
    model: File, target: Target | None = None, options: Options | None = None, progress: Listener | None = None
) -> Compilation:
    """Compiles a TFLite or TOSA model, given as a path or as bytes. It never prints, exits or writes a file.

    Raises `InputError` for a bad model, and `UnmetRequestError` if no plan keeps the limits in `options`.
    """
    return Compilation.of(meet_goal(Compiler(model, target or load_target(), options or Options(), progress)))


def rebuild(model: File, plan: File, target: Target | None = None, options: Options | None = None) -> Compilation:
    """The same file as the compile that wrote `plan`, or an `InputError` that says why the plan does not belong.

    The target and the options are the plan's. Those that are given, and are not defaults, must agree with them.
    If the plan no longer gives the same bytes, the model is solved again within the plan's SRAM, and a note says so.
    """
    return Compilation.of(from_plan(model, plan, target, options))
