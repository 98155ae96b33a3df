"""What `regrid_launches` stands on: templates, tasks, stretches of a sum, and grids."""
