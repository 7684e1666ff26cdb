"""One module per command, with a function of the same name and its settings class, `OPTIONS`."""

COMMANDS = {
    "demo": "Attack a simulated robot through the real nodes, with no input files.",
    "replay": "Play a table or bag through the ROS nodes under attack.",
    "live": "Run the nodes on a running robot's or simulator's topics.",
    "evaluate": "Measure robust accuracy without ROS, for several attacks and epsilons.",
    "verify": "Verify each frame's decision, or find a counterexample.",
    "simulate": "Count collisions over many closed-loop episodes.",
    "train": "Train a model, with or without a defence.",
    "paper": "Reproduce the figures of Ibn Khedher and Rezzoug (2021).",
    "campaign": "Run a grid of experiments and check pass/fail thresholds.",
    "inspect": "Describe the contents of a table or bag.",
    "convert": "Convert a table to a bag, or a bag to a table.",
    "report": "Rebuild a run's report, or compare several runs.",
    "download": "Download the UCI wall-following recording.",
}
