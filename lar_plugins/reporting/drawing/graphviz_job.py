"""A script: lay out the graphs on stdin, and write each in each format.

Graphviz gets a process of its own: it cannot be interrupted, and its libraries can crash a Vulkan driver.
"""

import json
import sys

import pygraphviz

for source, paths in json.load(sys.stdin):
    graph = pygraphviz.AGraph(string=source)
    for path in paths:
        graph.draw(path, prog="dot")
