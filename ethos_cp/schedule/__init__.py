"""Scheduling that suits any Ethos-U: from a program to the planner's problem, and from its plan to a schedule."""
