from carscope.cli.main import main

raise SystemExit(main())
