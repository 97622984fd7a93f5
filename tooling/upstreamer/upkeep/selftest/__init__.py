"""The self-test, `doctor --ranks`: are verdicts and blame right on this machine, with this torch?

    faults      the known faults, and what must be said of each; start here
    program     what the ranks run: each fault, and the same code without it
    run         launches that program as a validation is launched, and gives a recording
    recording   what the ranks recorded, and the file that holds it
    assess      passes a recording through the code that judges validations, and checks the answers

`assess` needs no ranks, so the test suite replays the files that come from other machines.
"""
