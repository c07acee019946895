from trackeval.cli.app import main

main()
