"""The English words that matching must know, in lower case."""


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


MONTHS = _set_of("""
    january february march april may june july august september october november december
    jan feb mar apr jun jul aug sep sept oct nov dec
""")

SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
"""Powers of ten."""

GRAMMAR_WORDS = _set_of("""
    a am an and are as at be but by can did do for from had has he her him his how i if in is it
    its may me my of on or our she so that the them they this to up us was we were what when where
    which who why will with you
""")
"""Most sentences have some, so only capitals tell May, It or The Who from them."""

ORDINARY_WORDS = GRAMMAR_WORDS | _set_of("""
    ad ah al ax da de di du el en es et ex go ha hi id il la le lo ma mi ne no oh ox pa se si un
    ace act add age ago aid aim air ale all ant any ape app apt arc ark arm art ash ask ate awe axe
    bad bag ban bar bat bay bed bee beg bet bid big bin bit bob bog bow box boy bra bud bug bun bus
    buy cab cam cap car cat cod cog con cop cot cow cry cub cue cup cut dad dam day den der des dew
    die dig dim dip doe dog don dot dry due dug dye ear eat egg ego elf elk elm end era eve eye fad
    fan far fat fax fed fee few fig fin fir fit fix flu fly foe fog fox fry fun fur gag gap gas gay
    gel gem get gig gin god got gum gun gut guy gym ham hat hay hen hey hid hip hit hog hop hot hub
    hue hug hum hut ice ill imp ink inn ion ivy jam jar jaw jet job jog joy jug key kid kin kit lab
    lad lag lap las law lax lay led leg les let lid lie lip lit log los lot low mad man map mar mat
    men met mid mix mob mod mom mop mud mug nap net new nil nod non nor not now nun nut oak oar odd
    off oil old one opt orb ore out owe owl own pad pal pan par pat paw pay pea peg pen per pet pie
    pig pin pit pod pop pot pro pub pun put rag ram ran rap rat raw ray red rib rid rig rim rip rob
    rod rot row rub rug rum run sad sag sap sat saw say sea see set sew sex shy sin sip sir sit six
    ski sky sly sob son sow soy spa spy sub sue sum sun tab tag tan tap tar tax tea ten tie tin tip
    toe ton too top tow toy try tub tug two urn use van vat vet via vow war wax way web wed wet wig
    win wit won yet zip zoo
    acid aids arms bass beam cage camp care cart cast chip core dare dart fact fast fine fish gain
    gift hope idea lamp lead lisp mace made mars mask mass mast meal mime mind move nest nice open
    pace pact pain path peak pets plan post race raid rain rest rise road safe sage salt sand seal
    seat ship sign snap soap star stem step swat tarp team time tips trip unit wasp wave wise
    basic chaos crest forth logo pearl prism reach score smart spice start swift
""")
"""What an acronym may spell by chance: the short words, and longer ones that are often taken."""
