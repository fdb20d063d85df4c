"""Runs a program on stock MXNet and under mxfix, and finds the first result that differs.

Each run is a process of its own. There `recorder` turns MXNet's calls into observations, and `child` sends them to
`runs` one at a time. `verdict` decides which runs to make, and `wording` tells the user what they showed.
"""
