"""What the lists share: tables, filters, paging, search and downloads."""
