from whichmodel.cli.main import main

main()
