"""What tests/ and tools/ share: model builders, generators and checks. It is not installed with the package."""
