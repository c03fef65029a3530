SELECT TABLE_NAME AS relation, TABLE_TYPE AS type, CREATE_OPTIONS AS options, TABLE_ROWS AS estimated_rows,
       ENGINE AS engine,
       ENGINE IN (SELECT ENGINE FROM information_schema.ENGINES WHERE TRANSACTIONS = 'YES' AND SAVEPOINTS = 'YES')
         AS transactional
FROM information_schema.TABLES WHERE {wanted}
