"""Runs the stages.

bytes -read-> Graph -simplify, lower-> Program -pose-> Problem
      -search-> Plan -resolve-> Schedule -emit-> Image -write-> bytes
"""
