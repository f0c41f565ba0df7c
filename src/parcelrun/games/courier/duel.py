"""A short duel. The foe shows its next move; the right answer costs it a heart, the wrong one
costs you one. So every duel ends, and the story goes on whoever wins."""

from itertools import product

from parcelrun.games.courier import phrases, places, stamps
from parcelrun.games.courier.art_sprites import SPECIES
from parcelrun.games.courier.dice import Dice
from parcelrun.games.courier.font import HEART, LOST_HEART
from parcelrun.games.courier.legend import RESULTS, Status
from parcelrun.games.courier.script import Op
from parcelrun.games.courier.stage import Stage

OURS, THEIRS = 1, 2  # actor slots
PLATE_COLUMNS = {OURS: 1, THEIRS: 17}
OUR_HEARTS = 3


def duel(stage: Stage, dice: Dice, name: str, foe: str, hearts: int, flag: int) -> None:
    """Defines the routine `name`. It sets the flag at the result, and ends on a black screen."""
    tells = [dice.pick(list(phrases.COUNTERS)) for _ in range(OUR_HEARTS + hearts)]
    stage.label(name)
    stage.do(Op.FADE, 1)
    stage.screen("battle")
    stage.backdrop(phrases.DUEL, places.lay_out(places.ARENA, dice))
    stage.actor(THEIRS, f"giant {foe}", 152, 44)
    stage.draw(stamps.plate(f"{foe} {HEART * hearts}"), PLATE_COLUMNS[THEIRS], 3)
    for companion in phrases.COMPANIONS:
        with stage.when(Status.SPECIES, SPECIES.index(companion) + 1):
            stage.actor(OURS, f"giant {companion}", 24, 44)
            stage.draw(stamps.plate(f"{companion} {HEART * OUR_HEARTS}"), PLATE_COLUMNS[OURS], 3)
    stage.do(Op.FADE, 0)
    stage.say(phrases.RULES, screen="battle")

    for ours, theirs in product(range(OUR_HEARTS, 0, -1), range(hearts, 0, -1)):
        turn, tell = f"{name} {ours} {theirs}", tells[ours + theirs - 1]
        moves = (phrases.TACKLE, phrases.GUARD)
        outcomes = {move: f"{turn} {move == phrases.COUNTERS[tell]}" for move in moves}
        stage.label(turn)
        stage.menu(tell.format(name=foe), outcomes, "battle")
        stage.label(f"{turn} True")
        _blow(stage, OURS, THEIRS, theirs - 1)
        stage.do(Op.JUMP, f"{name} {ours} {theirs - 1}" if theirs > 1 else f"{name} won")
        stage.label(f"{turn} False")
        _blow(stage, THEIRS, OURS, ours - 1)
        stage.do(Op.JUMP, f"{name} {ours - 1} {theirs}" if ours > 1 else f"{name} lost")

    for result, text in (("won", phrases.WON), ("lost", phrases.LOST)):
        with stage.routine(f"{name} {result}"):
            stage.do(Op.SET, Status.RESULT, RESULTS.index(result))
            stage.do(Op.ADD, Status.BATTLES, 1)
            stage.do(Op.FLAG, flag)
            stage.say(text.format(name=foe), screen="battle")
            stage.do(Op.FADE, 1)


def _blow(stage: Stage, striker: int, struck: int, hearts_left: int) -> None:
    forward = 1 if striker == OURS else -1
    stage.do(Op.MOVE, striker, 0, 12 * forward, 0, 7)
    lost = tuple(row[1:2] for row in stamps.plate(LOST_HEART))
    stage.draw(lost, PLATE_COLUMNS[struck] + 8 + hearts_left, 3)
    for speed in (4, -4):
        stage.do(Op.MOVE, struck, 0, speed * forward, 0, 4)
    stage.do(Op.MOVE, striker, 0, -7 * forward, 0, 12)
