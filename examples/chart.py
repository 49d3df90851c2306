"""An agent that analyses a CSV file in its workspace, and draws a chart of it.

    python examples/chart.py sales.csv "Which region sold most?"

The model writes a script and runs it in a sandbox, which needs bubblewrap. The chart is saved as chart.svg.

That takes a stronger model than the default local one: give stretto.toml a [models.default].
"""

import sys

from stretto import Agent, Client, File, StrettoError
from stretto.tools import WorkspaceTool

analyst = Agent(
    "analyst",
    "{{ inputs.question }}",
    role="You analyse data.csv with Python. Work figures out by running code, and never guess them.",
    rules=["Draw a chart that shows your answer, as chart.svg.", "Answer in a sentence or two."],
    tools=[WorkspaceTool(files={"data.csv": "{{ inputs.table }}"})],
    max_subtasks=40,
)

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        with Client.local() as client:
            run = client.submit(analyst, {"table": File(sys.argv[1]), "question": sys.argv[2]})
            print(run.result())
            if chart := run.workspace().get("chart.svg"):
                print(f"The chart is in {chart.save('chart.svg')}.")
            else:
                sys.exit("The model drew no chart.")
    except StrettoError as error:
        sys.exit(str(error))
