from kilotick.cli import main

main()
