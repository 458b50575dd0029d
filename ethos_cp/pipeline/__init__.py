"""The stages as one function.

bytes -read-> Graph -simplify, lower-> Program -pose-> Problem
      -search-> Plan -resolve-> Schedule -emit-> Image -write-> bytes
"""

from ethos_cp.pipeline.build import Compilation
from ethos_cp.pipeline.compiler import Compiler
from ethos_cp.pipeline.goals import compile

__all__ = ["Compilation", "Compiler", "compile"]
