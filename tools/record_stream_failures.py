"""On a Hopper GPU: record how often the programs of lesson 12 give a wrong answer."""

import json

from labkit.topics.streams import failures

if __name__ == "__main__":
    failures.RECORDING.write_text(json.dumps(failures.measure(), indent=1) + "\n")
