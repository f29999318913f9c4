from beatqueue.cli.main import main

main()
