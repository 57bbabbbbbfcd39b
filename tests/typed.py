"""What the tests type in each explorer's text boxes, by the control's name.

The first entry is valid, and changes the picture. The others may be refused, but never raise.
"""

TYPED: dict[str, list[str]] = {
    "box": ["2:5, 1:15", "3:3,0:1", "5:2, 0:1", "0:99, 0:1", "what?"],
    "descriptor": ["0x8000002000010040", "what?"],
    "element": ["row 3, k 5", "k 64 row 0", "", "what?"],
    "look_up": ["lane 9 column 3", "", "what?"],
}
