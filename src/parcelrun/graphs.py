"""Shortest ways, for a world's generator, a scripted player and the count of detours alike."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Press = TypeVar("Press")


def ways_from(
    start: Node, exits: Callable[[Node], Mapping[Press, Node]]
) -> Iterator[tuple[Node, list[Press]]]:
    """Each node that can be reached, the nearest first, with the presses of a shortest way there.

    `exits` gives the node to which each press leads. A tie goes to the press that it lists first.
    """
    queue: deque[tuple[Node, list[Press]]] = deque([(start, [])])
    seen = {start}
    while queue:
        node, way = queue.popleft()
        yield node, way
        for press, neighbour in exits(node).items():
            if neighbour not in seen:
                seen.add(neighbour)
                queue.append((neighbour, [*way, press]))
