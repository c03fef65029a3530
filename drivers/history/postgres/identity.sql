SESSION_USER, pg_backend_pid()
