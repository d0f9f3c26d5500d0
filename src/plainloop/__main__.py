from plainloop.cli import main

main()
