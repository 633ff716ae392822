"""Pairs of prompts for tracing with a baseline, and the published circuit of one task.

The search's constants were chosen on `TUNING`. Figures are reported on `HELD_OUT`.
"""

from typing import NamedTuple


class Case(NamedTuple):
    task: str
    prompt: str
    baseline: str
    target: list[str]
    against: list[str]


def _cases(task: str, *rows: tuple[str, str, str, str]) -> list[Case]:
    """From rows of a template, what fills it on each side (split at "|"), and the two tokens."""
    return [
        Case(task, text.format(*one.split("|")), text.format(*other.split("|")), [a], [b])
        for text, one, other, tokens in rows
        for a, b in [tokens.split("|")]
    ]


def _years(noun: str, century: int, year: int) -> Case:
    """Hanna et al. 2023: later years against the others, beside a span that starts in year 01."""
    text = f"The {noun} lasted from the year {century}{{:02}} to the year {century}"
    later, others = ([f"{y:02}" for y in span] for span in (range(year + 1, 100), range(year + 1)))
    return Case("greater-than", text.format(year), text.format(1), later, others)


# fmt: off
TUNING = [
    *_cases(
        "indirect objects",
        ("When Mary and John went to the store, {} gave a drink to", "John", "Mary", " Mary| John"),
        ("Then, Tom and Anna had a long argument. Afterwards {} said to", "Tom", "Paul",
         " Anna| Tom"),
        ("After {} and {} left the office, {} handed a key to", "Sarah|David|David",
         "Kevin|Laura|Mark", " Sarah| David"),
        ("While {} and {} were working at the school, {} gave a book to", "James|Emma|James",
         "Emma|James|Emma", " Emma| James"),
        ("When Mary and John went to the store, {} gave a drink to", "John", "Bob", " Mary| John"),
        ("When Kate and Adam got a dog at the park, {} decided to give it to", "Adam", "Kate",
         " Kate| Adam"),
        ("After the lunch, Ryan and Amy went to the house. {} gave a bone to", "Ryan", "Amy",
         " Amy| Ryan"),
        ("When {} and {} went to the store, {} gave a drink to", "Mary|John|John", "Tom|Anna|Paul",
         " Mary| John"),
    ),
    _years("war", 17, 32),
    _years("dynasty", 15, 67),
    *_cases(
        "agreement",
        ("The {} on the cabinet", "keys", "key", " are| is"),
        ("The {} that the guards like", "author", "authors", " is| are"),
    ),
    *_cases(
        "facts",
        ("The capital of {} is the city of", "France", "Germany", " Paris| Berlin"),
        ("The athlete {} plays the sport of", "Michael Jordan", "Tiger Woods", " basketball| golf"),
        ("The official language of {} is", "Brazil", "Russia", " Portuguese| Russian"),
    ),
    *_cases(
        "sequences",
        ("{}, {}, {},", "Monday|Tuesday|Wednesday", "Thursday|Friday|Saturday",
         " Thursday| Sunday"),
        ("{} {} {} {}", "one|two|three|four", "five|six|seven|eight", " five| nine"),
    ),
    *_cases(
        "induction",
        ("cat river {} stone lamp cat river", "apple", "chair", " apple| chair"),
        ("Dr. Helen {} spoke first. We all thanked Dr. Helen", "Baker", "Stone", " Baker| Stone"),
    ),
    *_cases(
        "indirect objects",
        ("When Alice and Bob got to the station, {} passed a ticket to", "Bob", "Alice",
         " Alice| Bob"),
        ("After Peter and Susan finished lunch, {} offered a coffee to", "Peter", "Susan",
         " Susan| Peter"),
        ("Then, Lisa and Brian went to the garden. {} gave a flower to", "Brian", "Steve",
         " Lisa| Brian"),
        ("Friends Daniel and Rachel found a ring at the beach. {} gave it to", "Daniel", "Rachel",
         " Rachel| Daniel"),
        ("When {} and {} arrived at the hospital, {} brought a snack to", "Karen|Jason|Jason",
         "Eric|Nancy|Scott", " Karen| Jason"),
    ),
    _years("expedition", 16, 45),
    _years("famine", 18, 23),
    _years("treaty", 14, 58),
    _years("siege", 13, 74),
    _years("rivalry", 17, 51),
    *_cases(
        "agreement",
        ("The {} near the river", "houses", "house", " are| is"),
        ("The {} behind the teachers", "student", "students", " was| were"),
        ("The {} who met the senator", "doctors", "doctor", " have| has"),
        ("Yesterday the {} in the old garage", "cars", "car", " were| was"),
        ("The {} of the new buildings", "owner", "owners", " has| have"),
    ),
    *_cases(
        "facts",
        ("The capital of {} is the city of", "Italy", "Spain", " Rome| Madrid"),
        ("People who live in {} speak", "Japan", "Sweden", " Japanese| Swedish"),
        ("The maker of the {} is", "iPhone", "Xbox", " Apple| Microsoft"),
        ("The city of {} is in the state of", "Dallas", "Miami", " Texas| Florida"),
        ("The currency of {} is called the", "Britain", "America", " pound| dollar"),
    ),
    *_cases(
        "sequences",
        ("{}, {}, {},", "January|February|March", "June|July|August", " April| September"),
        ("{} {} {} {}", "A|B|C|D", "K|L|M|N", " E| O"),
        ("The {}, {}, {},", "first|second|third", "fourth|fifth|sixth", " fourth| seventh"),
        ("Count with me: {}, {}, {},", "ten|twenty|thirty", "two|three|four", " forty| five"),
        ("Today is {}, so tomorrow is", "Friday", "Monday", " Saturday| Tuesday"),
    ),
    *_cases(
        "induction",
        ("blue horse {} cloud pencil blue horse", "window", "garden", " window| garden"),
        ("The password is tiger {}. I repeat, the password is tiger", "moon", "salt",
         " moon| salt"),
        ("Mr. Oliver {} came in late. Nobody greeted Mr. Oliver", "Grant", "Wood", " Grant| Wood"),
        ("fresh milk {} door milk {} door milk", "train|train", "glass|glass", " train| glass"),
        ("She visited Lake {} in May. He also liked Lake", "Martin", "Louis", " Martin| Louis"),
    ),
]

HELD_OUT = [
    *_cases(
        "indirect objects",
        ("When Laura and Kevin reached the library, {} lent a pen to", "Kevin", "Laura",
         " Laura| Kevin"),
        ("While Mark and Julia were cooking dinner, {} handed a knife to", "Mark", "Julia",
         " Julia| Mark"),
        ("Then, Henry and Claire walked to the market. {} sold an apple to", "Claire", "George",
         " Henry| Claire"),
        ("After {} and {} came to the restaurant, {} gave a menu to", "Sam|Jane|Sam",
         "Jack|Rose|Tim", " Jane| Sam"),
    ),
    _years("voyage", 15, 38),
    _years("conflict", 16, 62),
    _years("plague", 13, 47),
    _years("reign", 18, 29),
    *_cases(
        "agreement",
        ("The {} on the table", "books", "book", " are| is"),
        ("The {} beside the farmers", "horse", "horses", " was| were"),
        ("The {} that the critic praised", "films", "film", " have| has"),
        ("The {} in front of the shops", "girl", "girls", " is| are"),
    ),
    *_cases(
        "facts",
        ("The capital of {} is the city of", "Russia", "Greece", " Moscow| Athens"),
        ("Most people in {} speak", "Germany", "Poland", " German| Polish"),
        ("The city of {} is in the country of", "Tokyo", "Cairo", " Japan| Egypt"),
        ("The colour of {} is", "grass", "blood", " green| red"),
    ),
    *_cases(
        "sequences",
        ("{}, {}, {},", "April|May|June", "August|September|October", " July| November"),
        ("{}, {}, {},", "three|four|five", "seven|eight|nine", " six| ten"),
        ("The day after {} is", "Tuesday", "Saturday", " Wednesday| Sunday"),
        ("Chapter {}, chapter {}, chapter", "one|two", "six|seven", " three| eight"),
    ),
    *_cases(
        "induction",
        ("green table {} winter spoon green table", "doctor", "forest", " doctor| forest"),
        ("Her code word was silver {}. Remember it: silver", "fox", "bell", " fox| bell"),
        ("Professor Alan {} wrote it. Ask Professor Alan", "Hill", "Young", " Hill| Young"),
        ("They stayed at Hotel {} last year. We chose Hotel", "Victoria", "Columbia",
         " Victoria| Columbia"),
    ),
]
# fmt: on

#: Wang et al. 2022, "Interpretability in the Wild": gpt2's heads for indirect objects.
PUBLISHED_HEADS = {
    "previous token": [(2, 2), (4, 11)],
    "duplicate token": [(0, 1), (0, 10), (3, 0)],
    "induction": [(5, 5), (5, 8), (5, 9), (6, 9)],
    "S-inhibition": [(7, 3), (7, 9), (8, 6), (8, 10)],
    "name mover": [(9, 6), (9, 9), (10, 0)],
    "backup": [(9, 0), (9, 7), (10, 1), (10, 2), (10, 6), (10, 10), (11, 2), (11, 9)],
    "negative": [(10, 7), (11, 10)],
}
