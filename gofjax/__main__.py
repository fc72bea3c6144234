from gofjax.cli.main import main

main(prog_name="gofjax")
