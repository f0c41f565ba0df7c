"""A small episode loop in memory, shared by Courier's tests and benchmark."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random

from parcelrun.agent.contract import Answer, parse
from parcelrun.agent.mind import Mind, question
from parcelrun.agent.prompt import default_template, make_contract, system_prompt
from parcelrun.emulator.machine import Emulator
from parcelrun.evidence.events import Action, MemoryChange, Reply
from parcelrun.evidence.readings import Reading, Secret
from parcelrun.games.console import Console
from parcelrun.games.courier.game import Courier
from parcelrun.manifest.study import Manifest
from parcelrun.memory.protocol import Turn
from parcelrun.memory.registry import make_policy
from parcelrun.models.protocol import Request
from parcelrun.players.registry import make_player

GAME = Courier()


def study(memory="facts", player="reader", options=None, agent=None, **environment) -> Manifest:
    model = {"provider": "scripted", "name": player, "options": options or {}}
    condition = {"id": "only", "memory": memory, "model": model}
    return Manifest.model_validate(
        {"design": "single", "environment": environment, "agent": agent or {}}
        | {"conditions": [condition]}
    )


@contextmanager
def booted(manifest: Manifest, seed: int, answers=None) -> Iterator[Console]:
    environment = manifest.environment
    rom = GAME.cartridge(environment, seed, None, answers)
    with Emulator(rom) as machine:
        GAME.boot(machine, rom, False)
        timing, scenario = environment.timing(GAME.timing), GAME.scenario(environment)
        yield Console(machine, GAME.oracle(machine.ram, rom), timing, scenario)


@dataclass
class Step:
    before: Reading
    request: Request
    reply: Reply
    changes: list[MemoryChange]
    actions: list[Action]
    reached: list[str]  # before the decision


@dataclass
class Episode:
    steps: list[Step]
    reached: list[str]
    secrets: list[Secret]
    over: bool

    @property
    def actions(self) -> list[Action]:
        return [action for step in self.steps for action in step.actions]


def play(manifest: Manifest, seed: int, answers=None, **how) -> Episode:
    with booted(manifest, seed, answers) as console:
        return play_on(console, manifest, seed, **how)


def play_on(console: Console, manifest: Manifest, seed: int, limit=None, nights=True) -> Episode:
    """With `nights` off the window is never cleared, which shows what the night prevents."""
    [condition], scenario = manifest.conditions, console.scenario
    player, policy = make_player(condition.model), make_policy(condition, manifest.agent)
    contract, seeds = make_contract(manifest, scenario, policy), Random(f"calls {seed}")
    pngs = {}

    def look() -> str:
        frame = console.machine.frame()
        if frame.sha256 not in pngs:
            pngs[frame.sha256] = frame.png(manifest.environment.scale)
        return frame.sha256

    def ask(text: str) -> str:
        return parse(player.ask(question(text), seeds.getrandbits(63)).text, Answer).answer

    def over() -> bool:
        return console.succeeded or console.ended

    system = system_prompt(default_template(), manifest, scenario, policy)
    mind = Mind(system, contract.schema, manifest.agent, look())
    steps, reading, left = [], console.oracle.read(), limit or scenario.max_actions
    while left and not over():
        request = mind.request([mind.store[key] for key in policy.read(mind.store)], pngs.get)
        reply = contract.parse(player.ask(request, seeds.getrandbits(63)).text)
        changes = policy.write(mind.store, Turn(len(steps), mind.frames[-1], reply, ask, print))
        steps.append(Step(reading, request, reply, changes, [], [*console.reached]))
        for button in reply.buttons[:left]:
            steps[-1].actions.append(action := console.press(button))
            reading, left = action.reading, left - 1
            if reading.boundary or over():
                break
        mind.absorb(reply, changes, look(), night=nights and reading.boundary == "night")
    return Episode(steps, console.reached, console.oracle.secrets, over())
