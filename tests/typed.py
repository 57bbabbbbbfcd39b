"""What the tests type in each explorer's text boxes, by the control's name.

The first entry is valid, and changes the picture. The others may be refused, but never raise.
"""

TYPED: dict[str, list[str]] = {
    "bit": ["201", "0", "99999", "what?"],
    "block_shape": ["16 x 16", "(4, 64)", "0 x 0", "64 x 64", "3 5", "what?"],
    "box": ["2:5, 1:15", "3:3,0:1", "5:2, 0:1", "0:99, 0:1", "what?"],
    "containing": ["fma", "F32 ", "", "what?"],
    "descriptor": ["0x8000002000010040", "what?"],
    "destination_strides": ["17, 1", "1, 8", "1, 1", "what?"],
    "element": ["row 3, k 5", "k 64 row 0", "", "what?"],
    "find": ["lane 69 column 1 byte 3", "byte 0x1f", "row 9999 k 0", "what?"],
    "key": ["300", "key 5", "384", "what?"],
    "look_up": ["lane 9 column 3", "", "what?"],
    "matrix_shape": ["4096 x 14336", "130, 200", "0 x 0", "what?"],
    "score": [
        "query 3, key 100",
        "S[130][7]",
        "block 1 lane 5 column 9",
        "query 999 key 0",
        "what?",
    ],
    "source_strides": ["18, 1", "49, 3", "9999, 1", "what?"],
    "weight": ["row 3 column 5", "symbol 255", "row 9999 column 0", "what?"],
}
