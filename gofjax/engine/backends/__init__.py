"""The ways to run a traced function, behind one interface."""
