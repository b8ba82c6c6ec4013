from jitonce.cli import main

main(prog_name="jitonce")
