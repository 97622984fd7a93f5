"""The process that runs a job: it starts each side's ranks, follows them, and ends them.

main       runs the pairs and their controls, and reports each side; start here
monitor    follows one launch, and decides when it is over
output     keeps bounded logs, and searches them
accesses   which files were read and written
node       all that happens on one machine: pipes, trees and signals
parents    the warm parents, which stay from one job to the next
early_end  says when the after side or the control need not run
nodes      calls every node at once, the others over TCP
agent      what a cluster's scheduler starts on each node; the first becomes the supervisor
"""
