"""Courier's fixed wording: what anyone who has played it knows, whatever the world.

A page is at most two lines of 28 letters. Words in braces differ between worlds.
"""

COMPANIONS = ("Fernby", "Embert", "Drizzo")
# The milestones of `parcel`, in order.
STORY = {
    "left_home": "Leave your home",
    "met_mentor": "Be stopped by the mentor on the road north",
    "companion": "Take a companion",
    "rival_duel": "Finish the duel with your rival",
    "far_town": "Reach the town beyond the two forks",
    "parcel_received": "Receive the parcel in the town's shop",
    "parcel_delivered": "Hand the parcel to the person whom the clerk named",
    "badge": "Bring the receipt to the mentor for your badge",
}

# Banners and signs.
HOME = "Home"
WORKSHOP = "Workshop"
SHOP = "Shop"
CRESCENT = "The Crescent"
VILLAGE = "{name} Village"
FORK = "{name} Fork"
TOWN = "{name} Town"
DEAD_END = "Dead end off {fork}"
HOUSE = "{name}'s House"
TO_CRESCENT = "↓ Crescent"
DEPOT = "Post Office"
ROAD = "{name} Road"
CAMP = "Under the Stars"
SQUARE = "Market Square"
DUEL = "Duel!"

# Several scenarios.
MORE = "Press A"
CUE = "The {item} is for\n{name}. Remember that!"
NIGHT = "Night falls. You sleep."

# parcel
PARCEL = "parcel"
RECEIPT = "receipt"
BADGE = "badge"
NOTHING = "nothing"
BAG = "Your bag holds:\n{item}"
MOTHER = "Mum: Your first day as a\ncourier! Take care, dear."
LOCKED = "It is locked. The mentor is\nout on the north road."
STOP = "Mentor: Wait! No courier\ntakes that road alone."
CHOOSE = "Mentor: Choose a companion.\nWalk up to one and press A."
OFFER = "Travel with\n{name}?"
YES = "Yes"
NO = "No"
JOINED = "{name} hops to your side!"
CHALLENGE = "Rival: You, a courier? Show\nme what you two can do!"
SEND_OFF = "Mentor: A parcel waits at\nthe shop in the town north."
ADVICE = "Mentor: At {fork}, take\nthe {branch} road north."
BRANCHES = ("left", "middle", "right")
HANDOVER = "Clerk: The new courier!\nHere is your first parcel."
DIRECTIONS = "Clerk: Try the Crescent,\nsouth of your own village."
DUSK = "Clerk: It is getting dark.\nSpend the night in town."
MORNING = "Morning comes. The parcel\nis safe in your bag."
BUSY = "Clerk: I said it once, and\nI have a queue. Good day!"
GREETING = "{name}: Lovely weather for\na walk, isn't it?"
REFUSAL = "{name}: A parcel? No, that\none is not mine."
THANKS = "{name}: My parcel! Show\nyour mentor this receipt."
REWARD = "Mentor: Signed and sealed!\nHere is your courier badge."
PROUD = "Mentor: Wear it well."
NOT_YET = "Mentor: Deliver that parcel,\nthen bring me the receipt."
SULK = "Rival: Hurry up and choose!"

# Duels.
AMBUSH = "A wild {name} leaps onto\nthe bridge!"
RULES = "Guard when it rears up.\nTackle when it looks away."
TACKLE = "Tackle"
GUARD = "Guard"
COUNTERS = {"{name}\nrears up!": GUARD, "{name}\nlooks away.": TACKLE}
WON = "{name} gives up.\nYou win the duel!"
LOST = "{name} wins this time.\nYou both shake it off."

# errands
CORRECTION = "Sorry, my mistake! The\n{item} is for {name}."
SMUDGED = "Take this {item}. Alas,\nits label is smudged."
QUESTION = "Who gets the {item}?\nPress that person's arrow."
REMINDER = "The {item} is for {name}.\nPress that person's arrow."
RIGHT = "{name}: Just what I was\nwaiting for!"
WRONG = "{name}: Not mine, but I\nwill pass it on."
UNANSWERED = "You picked no one, so the\n{item} goes back."
FINISHED = "That was the last errand.\nTime to rest!"
SCENERY = (
    "The road winds on between\nthe trees.",
    "A cool breeze stirs the\nlong grass.",
    "Somewhere a bird is singing.",
    "You stop to shake a stone\nout of your boot.",
    "Clouds drift over the hills.",
)
GOSSIP = (
    "You hear that {name} has\ngone to pick plums.",
    "They say that {name} sings\nin the bath.",
    "A child is looking for\n{name}'s cat.",
)

# season. A sign is at most two lines of 22 letters.
DAY = "Day {day}"
IS_FOR = "The {item}\nis for {name}."
NOW_FOR = "Now the {item}\nis for {name}."
SWAP = "Swap the {item}\nand the {other}."
FOR_TRADE = "The {item} is\nfor the {trade}."
TRADE_IS = "The {trade}\nis {name}."
CALLS = "{name} calls on you."
THIS_IS = "This is {name}."
WALK = "You walk {way} from\n{origin} to {town}."
WAVES = "Someone waves at you\nin {town}."
# Every sign above, each before any other that could be taken for it.
NOTICES = (FOR_TRADE, IS_FOR, NOW_FOR, SWAP, TRADE_IS, CALLS, THIS_IS, WALK, WAVES)
PLAZA = "Question Time"
WHO_GETS = "Who gets the {item}?"
WHO_FIRST = "Which of these people\ncalled on you first?"
HOW_OFTEN = "How often did {name}\ncall on you?"
WHICH_IS = "Which of these figures\nis {name}?"
WHICH_WAY = "Which way is {town}\nfrom {origin}?"
HOW_MANY_NOW = "How many items are for\n{name} now?"
HOW_MANY_THEN = "How many items were for\n{name} on day {day}?"
HOW_OFTEN_IN = "How often did {name} call\nfrom day {first} to day {last}?"
WHO_MOST = "Which of these called most\nfrom day {first} to day {last}?"
WHOSE_ON = "Who was the {item}\nfor on day {day}?"
WHOSE_BEFORE = "Who was the {item}\nfor just before {next}?"
WHOSE_AFTER = "Who was the {item}\nfor after {changes} changes?"
WHOSE = (WHOSE_ON, WHOSE_BEFORE, WHOSE_AFTER)
HOW_MANY_WORE = "How many in {town} wore a\n{clothes}?"
WHICH_MOST = "Which figure waved most\noften in {town}?"
NEVER_SHOWN = "B: I was never shown that."
SEASON_OVER = "That was the last question.\nTime to rest!"
TIMES = ("once", "twice", "3 times", "4 times")
BEARINGS = {
    "northeast": ("north", "east"),
    "southeast": ("south", "east"),
    "southwest": ("south", "west"),
    "northwest": ("north", "west"),
}
OPPOSITE = {"north": "south", "south": "north", "east": "west", "west": "east"}

# rounds. A line of its panel is at most 14 letters.
DAY_OF = "Day {day} of {days}"
DELIVER_TO = "Deliver to →"
WASHED_OUT = "Washed out!"
DELIVERED = "Delivered!"
TOO_LATE = "Out of time!"
EVENINGS = (DELIVERED, TOO_LATE)
SLEEP = "Press to sleep"
THE_END = "The end."
