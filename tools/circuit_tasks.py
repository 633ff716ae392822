"""Tasks for `Tracer.find_circuit`, as tables of pairs that are generated from templates.

python -m tools.circuit_tasks TASK [COUNT] > pairs.jsonl

The search's constants were chosen on `TUNING`. Figures are reported on `REPORTED`.
"""

import json
import sys
from collections.abc import Callable
from random import Random

Row = dict[str, str | list[str]]


def _table(text: str) -> list[list[str]]:
    """From entries between commas, whose parts stand between colons."""
    return [entry.strip().split(":") for entry in text.split(",")]


def _words(text: str) -> list[str]:
    return text.split()


WOMEN = _words(
    "Mary Anna Sarah Laura Emma Kate Amy Alice Susan Lisa Rachel Karen Nancy Julia Claire Jane "
    "Emily Helen Linda Maria Jessica Michelle Rebecca Victoria"
)
MEN = _words(
    "John Tom Paul David Kevin Mark James Adam Ryan Bob Peter Brian Steve Daniel Jason Eric Scott "
    "Henry George Jack Michael Robert Richard Andrew"
)
PLACES = _words("store park school office garden station library beach market hospital")
THINGS = _words("drink book ring key ball letter ticket snack pen basket")
NOUNS = _words(
    "apple chair window garden stone lamp river cloud pencil horse doctor forest spoon winter "
    "table train glass door moon salt tiger bell fox bread mirror engine island paper"
)
PEOPLE = _words(
    "author teacher doctor farmer pilot student senator lawyer driver singer manager officer "
    "painter dancer guard worker player customer"
)
CAPITALS = _table(
    "France:Paris, Germany:Berlin, Italy:Rome, Spain:Madrid, Russia:Moscow, Greece:Athens, "
    "Poland:Warsaw, Japan:Tokyo, China:Beijing, Egypt:Cairo, Austria:Vienna, Ireland:Dublin, "
    "Portugal:Lisbon, Norway:Oslo, Sweden:Stockholm, Denmark:Copenhagen, Finland:Helsinki, "
    "Hungary:Budapest, Belgium:Brussels, Turkey:Ankara, Iran:Tehran, Iraq:Baghdad, "
    "Syria:Damascus, Thailand:Bangkok, Cuba:Havana, Peru:Lima, Chile:Santiago, Canada:Ottawa, "
    "Australia:Canberra, Ukraine:Kiev, Lebanon:Beirut, Afghanistan:Kabul, Pakistan:Islamabad, "
    "Indonesia:Jakarta, England:London, Scotland:Edinburgh"
)
LANGUAGES = _table(
    "France:French, Germany:German, Italy:Italian, Spain:Spanish, Russia:Russian, Greece:Greek, "
    "Poland:Polish, Japan:Japanese, China:Chinese, Egypt:Arabic, Brazil:Portuguese, "
    "Norway:Norwegian, Sweden:Swedish, Denmark:Danish, Finland:Finnish, Hungary:Hungarian, "
    "Turkey:Turkish, Iran:Persian, Thailand:Thai, Mexico:Spanish, Israel:Hebrew, Korea:Korean, "
    "Vietnam:Vietnamese, Austria:German, Romania:Romanian, India:Hindi, Holland:Dutch"
)
KINDS = {
    "birds": "eagles crows pigeons ducks hawks chickens",
    "fruits": "apples bananas oranges grapes berries",
    "vegetables": "carrots onions potatoes beans peas",
    "metals": "copper iron zinc gold silver aluminum",
    "sports": "soccer tennis hockey golf baseball rugby",
    "drugs": "cocaine heroin marijuana aspirin morphine",
    "diseases": "cancer diabetes malaria asthma measles",
    "insects": "ants bees mosquitoes flies beetles",
    "vehicles": "cars trucks buses motorcycles vans",
    "weapons": "guns knives rifles swords grenades",
}
SEQUENCES = [
    _words("Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
    _words("January February March April May June July August September October November"),
    _words("one two three four five six seven eight nine ten eleven twelve"),
    _words("first second third fourth fifth sixth seventh eighth ninth tenth"),
]


def _row(template: str, own: list[str], other: list[str], target: str, against: str) -> Row:
    prompt, baseline = template.format(*own), template.format(*other)
    return {
        "prompt": prompt,
        "baseline": baseline,
        "target": f" {target}",
        "against": f" {against}",
    }


def indirect_objects(random: Random) -> Row:
    """Wang et al. 2022. The baseline has the other name as its subject."""
    receiver, giver = names = random.sample(WOMEN + MEN, 2)
    (first, second), place, thing = random.sample(names, 2), *map(random.choice, (PLACES, THINGS))
    template = random.choice(
        [
            f"When {first} and {second} went to the {place}, {{}} gave a {thing} to",
            f"After {first} and {second} left the {place}, {{}} handed a {thing} to",
            f"Then, {first} and {second} were working at the {place}. {{}} passed a {thing} to",
            f"While {first} and {second} waited at the {place}, {{}} offered the {thing} to",
        ]
    )
    return _row(template, [giver], [receiver], receiver, giver)


def agreement(random: Random) -> Row:
    subject, other = random.sample(PEOPLE, 2)
    other += random.choice(["", "s"])
    between = random.choice(["near the {}", "behind the {}", "that the {} met", "next to the {}"])
    verbs = random.choice([("is", "are"), ("was", "were"), ("has", "have")])
    sides = list(zip([subject, f"{subject}s"], verbs, strict=True))
    (own, target), (changed, against) = random.sample(sides, 2)
    return _row(f"The {{}} {between.format(other)}", [own], [changed], target, against)


def gendered_pronouns(random: Random) -> Row:
    sides = [(random.choice(WOMEN), "she"), (random.choice(MEN), "he")]
    (own, target), (other, against) = random.sample(sides, 2)
    template = random.choice(
        [
            "So {} is a really great friend, isn't",
            "{} stayed at home because",
            "Yesterday {} told us that",
            "When {} came back from work,",
        ]
    )
    return _row(template, [own], [other], target, against)


def capitals(random: Random) -> Row:
    (own, target), (other, against) = random.sample(CAPITALS, 2)
    template = random.choice(
        ["The capital of {} is the city of", "{} has its capital in", "We flew to {}'s capital,"]
    )
    return _row(template, [own], [other], target, against)


def hypernyms(random: Random) -> Row:
    kinds = random.sample(sorted(KINDS), 2)
    own, other = ([random.choice(KINDS[kind].split())] for kind in kinds)
    template = random.choice(
        ["They talked about {} and other", "a book on {} and other", "We know of {}, and of other"]
    )
    return _row(template, own, other, *kinds)


def greater_than(random: Random) -> Row:
    """Hanna et al. 2023: later years against the others, beside a span that starts in year 01."""
    event = random.choice(_words("war siege famine reign voyage dynasty conflict plague treaty"))
    century, year = random.choice([11, 12, 13, 14, 15, 16, 17]), random.randint(12, 88)
    text = f"The {event} lasted from the year {century}{{:02}} to the year {century}"
    years = [f"{each:02}" for each in range(100)]
    later, others = years[year + 1 :], years[: year + 1]
    return {
        "prompt": text.format(year),
        "baseline": text.format(1),
        "target": later,
        "against": others,
    }


def induction(random: Random) -> Row:
    cue, target, against, *others = random.sample(NOUNS, random.randint(5, 7))
    return _row(
        f"{others[0]} {cue} {{}} {' '.join(others[1:])} {cue}", [target], [against], target, against
    )


def languages(random: Random) -> Row:
    own, target = random.choice(LANGUAGES)
    other, against = random.choice([each for each in LANGUAGES if each[1] != target])
    template = random.choice(["People in {} speak", "The official language of {} is"])
    return _row(template, [own], [other], target, against)


def successors(random: Random) -> Row:
    sequence = random.choice(SEQUENCES)
    own, other = (sequence[at : at + 3] for at in random.sample(range(len(sequence) - 2), 2))
    template = random.choice(["In order: {}, {},", "First came {}, then {}, then"])
    return _row(template, own[:2], other[:2], own[2], other[2])


def reflexives(random: Random) -> Row:
    person, verb = random.choice(PEOPLE), random.choice(["hurt", "blamed", "introduced", "taught"])
    sides = [(person, "himself"), (f"{person}s", "themselves")]
    (own, target), (other, against) = random.sample(sides, 2)
    where = random.choice(["", f" at the {random.choice(PLACES)}"])
    return _row(f"The {{}}{where} {verb}", [own], [other], target, against)


def missing_names(random: Random) -> Row:
    """Which of three names has not been repeated yet."""
    names = random.sample(WOMEN + MEN, 3)
    said, target, against = random.sample(names, 3)
    template = "{}, {} and {} came. ".format(*names) + f"I greeted {said}, {{}} and"
    return _row(template, [against], [target], target, against)


REPORTED = [indirect_objects, agreement, gendered_pronouns, capitals, hypernyms, greater_than]
TUNING = [induction, languages, successors, reflexives, missing_names]


def rows(task: Callable[[Random], Row], count: int = 100) -> list[Row]:
    """``count`` different pairs, or all that there are. A longer table begins with a shorter."""
    random, found = Random(task.__name__), {}
    for _ in range(100 * count):
        row = task(random)
        found.setdefault((row["prompt"], row["baseline"]), row)
        if len(found) == count:
            break
    return list(found.values())


if __name__ == "__main__":
    named = {task.__name__: task for task in REPORTED + TUNING}
    for line in rows(named[sys.argv[1]], *map(int, sys.argv[2:])):
        print(json.dumps(line))
