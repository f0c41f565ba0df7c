from parcelrun.cli.main import main

main()
