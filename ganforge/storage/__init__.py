"""The formats that ganforge stores, and the migrations that bring older files up to them."""
